//! What is timed.

pub mod checks;
pub mod functions;
pub mod handles;
pub mod loops;
pub mod mixed;
pub mod overload;
pub mod pacer;
pub mod scaling;
pub mod writes;
