"""The endpoints: REST routes, and the stream that shares their port."""
