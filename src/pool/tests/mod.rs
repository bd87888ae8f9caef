//! Tests that must reach inside the pool.

mod claims;
mod locks;
