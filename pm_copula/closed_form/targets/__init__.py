"""A numeric target: its training distribution, and its posterior by quadrature."""
