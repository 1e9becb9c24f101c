import pickle
import sys

import pytest
import tensorflow as tf

from liquid_tf.base.errors import DamageError, InputError, data_loss


@pytest.mark.parametrize("make", [InputError, data_loss])
def test_a_message_cannot_drive_the_terminal(make):
    assert str(make("é\x1b]0;x\x07\r\x9b\u202e\n\t犬")) == "é\\x1b]0;x\\x07\\r\\x9b\\u202e\n\t犬"


@pytest.mark.parametrize("make", [InputError, data_loss])
def test_a_message_holds_no_secret_of_a_url(make):
    message = str(make("No image is called https://me:secret@host/a.jpg?sig=secret in a.csv."))
    assert "secret" not in message and "host/a.jpg" in message


def test_damage_is_tensorflows_error_too_where_that_is_imported(monkeypatch):
    error = pickle.loads(pickle.dumps(data_loss("lost")))
    assert isinstance(error, DamageError) and isinstance(error, tf.errors.DataLossError)
    monkeypatch.delitem(sys.modules, "tensorflow")
    assert type(alone := data_loss("lost")) is DamageError
    assert (str(error), error.message, str(alone), alone.message) == ("lost",) * 4
