"""`--executor ray`: compiles and trials on a Ray cluster. Ray places the work, and repeats what a lost node had."""
