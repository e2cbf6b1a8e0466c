//! The data structures behind the supervisor in `umhpy/_runtime`.
//!
//! `scheduler` says which workers and polls are due, `backoff` says when a failed attempt may be
//! repeated, and `state_tree` keeps what each worker should do, has observed and has reported.
//! None of them runs anything: Python asks them, and acts on the answer.

pub mod backoff;
pub mod scheduler;
pub mod state_tree;
