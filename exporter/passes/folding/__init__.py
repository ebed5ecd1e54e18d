"""Makes a graph small enough for one picture, without inventing or losing a dependency."""
