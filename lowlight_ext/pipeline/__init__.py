"""From an array to its enhanced copy: analyse once, then apply tile by tile."""
