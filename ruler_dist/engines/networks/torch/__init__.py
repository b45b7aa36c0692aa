"""Reading a torch module: how it is called, its graph, and the paths of its inputs."""
