"""The rules that `check_component` tries, and the random input that it tries them on."""
