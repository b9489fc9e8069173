"""The layers between convolutions: elementwise functions, softmax, pooling and normalisation."""
