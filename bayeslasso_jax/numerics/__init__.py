"""What the layers above compute with: tracing, precision, linear algebra and stored programs."""
