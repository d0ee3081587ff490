"""Users' Python environments, through Gymnasium's interfaces."""
