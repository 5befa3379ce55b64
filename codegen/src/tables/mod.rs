//! The tables that describe compiled code.
