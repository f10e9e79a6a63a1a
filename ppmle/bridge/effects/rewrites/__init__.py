"""Changes of variable and of form that keep the effects' Hessian sparse and well conditioned."""
