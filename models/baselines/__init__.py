"""The methods that DSEN and COCOA are compared with."""
