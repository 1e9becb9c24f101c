"""What a batch is to hold, and the binding of the engine that makes it."""
