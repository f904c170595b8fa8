"""Channel estimators and the protocol they follow. Nothing here can see the simulator."""
