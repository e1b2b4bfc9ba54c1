"""Neural-network ops, with torch's conventions."""
