v2: bool
v3: bool
v4: bool
neon: bool
