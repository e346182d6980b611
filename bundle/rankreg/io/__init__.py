"""Files and other libraries' images, to and from plain arrays. No other layer knows LPS or a file format."""
