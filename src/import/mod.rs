//! Turns the settings and the state of another broker into ours.
