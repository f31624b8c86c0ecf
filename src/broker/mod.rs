//! Judges and performs the calls that the walls cannot judge.
