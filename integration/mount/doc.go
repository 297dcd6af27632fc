// Package mount tests the mount as its users meet it: through real processes,
// system calls and everyday programs. What a shell can show is a script in testdata.
package mount
