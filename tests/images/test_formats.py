import numpy as np
import pytest
from support import photo

import liquid_tf
from liquid_tf.images.formats import FORMATS


@pytest.mark.parametrize("format", ["dense", "packed", "raw"])
def test_an_array_gives_the_bytes_of_the_op_however_it_lies_in_memory(format):
    for pixels in (photo(1, 1, 1), photo(70, 131).swapaxes(0, 1)[::-1], photo(9, 65, 5, np.uint16)):
        expected = liquid_tf.encode(pixels, format).numpy()
        assert FORMATS[format].encode_pixels(pixels) == expected
        assert FORMATS[format].encode_pixels(pixels.astype(pixels.dtype.newbyteorder())) == expected


def test_what_the_codec_cannot_hold_is_refused():
    for pixels in (np.zeros((0, 3, 3), np.uint8), np.zeros((2, 2, 17), np.uint8)):
        with pytest.raises(ValueError, match="at least 1x1 pixels and 1 to 16 channels"):
            FORMATS["packed"].encode_pixels(pixels)
