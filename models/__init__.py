"""The methods: plain PyTorch, written for one device."""
