"""Loading, overriding, validating and migrating configs."""
