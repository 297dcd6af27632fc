package cluster

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// OpenToAppend opens a log as the shell's >> does.
func OpenToAppend(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
}

// AppendTo opens a log, writes text and closes it.
func AppendTo(path, text string) error {
	file, err := OpenToAppend(path)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// Holds returns a condition: that a file has exactly this text.
func Holds(path, want string) func() error {
	return func() error {
		got, err := os.ReadFile(path)
		if err == nil && string(got) != want {
			return fmt.Errorf("%s has %d bytes, %.60q, and not the %d of %.60q", path, len(got), got, len(want), want)
		}
		return err
	}
}

// SetAttrs sets attributes, each NAME=VALUE without "user.tlog.", or ends the test.
func SetAttrs(t testing.TB, path string, attrs ...string) {
	t.Helper()
	for _, attr := range attrs {
		name, value, _ := strings.Cut(attr, "=")
		Must(t, SetAttr(path, name, value))
	}
}

// MustCLI is [Node.CLI] that ends the test on an error.
func (n *Node) MustCLI(t testing.TB, args ...string) string {
	t.Helper()
	printed, err := n.CLI(args...)
	Must(t, err)
	return printed
}

// WantError ends the test unless got is or wraps want.
func WantError(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// WantText ends the test unless got, which may be an error, mentions want.
func WantText(t testing.TB, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("want %q in: %v", want, got)
	}
}
