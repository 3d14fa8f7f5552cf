"""What can be asked of the draws. All of it runs on the host, in float64."""
