"""What the user gets back from inference, in the terms of their own model."""
