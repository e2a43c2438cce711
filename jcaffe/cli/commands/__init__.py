"""One module for each verb, named after it, with a `declare(parser)` and a `main(arguments)`."""
