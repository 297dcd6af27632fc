package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

var must = cluster.Must

// get(call())(t) returns the call's result, or ends the test if the call failed.
func get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantEqual[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("%q is not in:\n%s", part, got)
		}
	}
}

// oneNode starts a node that listens on TLS too.
func oneNode(t testing.TB, args ...string) (*cluster.Cluster, *cluster.Node) {
	t.Helper()
	c := cluster.ForTest(t, cluster.Config{Args: args, Configure: func(n *cluster.Node) { n.Standalone = false }})
	return c, c.Nodes[0]
}

func dial(t testing.TB, config client.Config) *client.Client {
	t.Helper()
	c := get(client.Dial(t.Context(), config))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func dialSocket(t testing.TB, n *cluster.Node) *client.Client {
	t.Helper()
	return dial(t, client.Config{Socket: n.Socket()})
}

// configFor issues a user's certificate, and names every node.
func configFor(t testing.TB, c *cluster.Cluster, user string) client.Config {
	t.Helper()
	must(t, certs.Issue(c.Certs, certs.Client, user))
	config := client.Config{Certs: c.Certs, Name: user}
	for _, n := range c.Nodes {
		config.Addresses = append(config.Addresses, n.Address())
	}
	return config
}

// dialAll returns a client of all the nodes, which acts as the user who runs them.
func dialAll(t testing.TB, c *cluster.Cluster) *client.Client {
	t.Helper()
	config := configFor(t, c, "unused")
	config.Name = c.Nodes[0].Name
	return dial(t, config)
}

func openWriter(t testing.TB, log client.File) *client.Writer {
	t.Helper()
	return get(log.OpenWriter(t.Context(), client.WriterOptions{Create: true}))(t)
}

func appendTo(t testing.TB, log client.File, records ...string) {
	t.Helper()
	w := openWriter(t, log)
	for _, record := range records {
		get(w.Append(t.Context(), []byte(record)))(t)
	}
	must(t, w.Close(t.Context()))
}

func drain(reader *client.Reader) (records []client.Record, err error) {
	defer reader.Close()
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		records = append(records, record)
	}
}

func readAll(t testing.TB, log client.File, view client.View) []client.Record {
	t.Helper()
	return get(drain(get(log.Read(t.Context(), view))(t)))(t)
}

func textOf(records []client.Record) string {
	var text strings.Builder
	for _, record := range records {
		text.Write(record.Data)
	}
	return text.String()
}

func leaderOf(t testing.TB, c *cluster.Cluster, log client.File) *cluster.Node {
	t.Helper()
	return c.Node(get(log.Status(t.Context()))(t).Leader)
}

type outcome struct {
	stdout, stderr string
	code           int
}

func execute(t testing.TB, cmd *exec.Cmd, input string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// shell runs the CLI against one node.
type shell struct {
	t    testing.TB
	node *cluster.Node
}

func (s shell) feed(input string, args ...string) string {
	s.t.Helper()
	got := execute(s.t, s.node.Command(args...), input)
	if got.code != 0 {
		s.t.Fatalf("tlogfs %q: exit code %d: %s", args, got.code, got.stderr)
	}
	return got.stdout
}

func (s shell) ok(args ...string) string {
	s.t.Helper()
	return s.feed("", args...)
}

// fails demands an exit code, and returns what the command printed on both streams.
func (s shell) fails(code int, args ...string) string {
	s.t.Helper()
	got := execute(s.t, s.node.Command(args...), "")
	if got.code != code {
		s.t.Fatalf("tlogfs %q: exit code %d, want %d: %s", args, got.code, code, got.stderr)
	}
	return got.stdout + got.stderr
}

func numbered(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%09d\n", i)
	}
	return text.String()
}
