// Package upgrade tests that a cluster of the first release can be upgraded to
// this checkout node by node, while it serves writers and readers.
package upgrade
