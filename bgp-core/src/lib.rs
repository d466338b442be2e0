//! An embeddable BGP speaker.
