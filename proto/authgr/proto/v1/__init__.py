"""Version 1 of the API. `make stubs` generates the code here from ranker.proto."""
