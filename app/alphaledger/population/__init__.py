"""The company's exclusions and closed days, which every running experiment follows."""
