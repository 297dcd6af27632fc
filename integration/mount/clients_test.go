package mount

import (
	"flag"
	"strings"
	"testing"
)

var clients = flag.Bool("clients", false, "run every test on client mounts, in place of the members' own")

// onClients reports whether a test's mounts are to be client mounts.
func onClients(t *testing.T) bool { return *clients || strings.HasPrefix(t.Name(), "TestOnClientMounts/") }
