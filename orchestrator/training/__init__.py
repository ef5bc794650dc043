"""The one training loop, and the kinds of stage that a method is made of."""
