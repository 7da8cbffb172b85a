"""Cuts the power under a program, and checks what survived."""
