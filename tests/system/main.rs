//! Tests that need root or other programs.
