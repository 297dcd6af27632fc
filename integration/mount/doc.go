// Package mount tests the mount through real processes, system calls and everyday programs.
// Tests that need only a shell are scripts in testdata. scripts/kernels.sh runs the package on
// Linux 6.1 and on 64 KiB pages; with -short the heavy tests do less, to suit its emulator.
package mount
