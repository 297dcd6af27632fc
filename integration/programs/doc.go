// Package programs compares a mount with a disk. Each test runs a real logger
// or log reader through the same steps in a plain directory and on a mount, and
// compares the lines that arrive. Run it with scripts/programs.sh.
package programs
