package remote_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/network"
	"github.com/tlogfs/tlogfs/engine/remote"
	"github.com/tlogfs/tlogfs/engine/remote/server"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

var (
	must      = nodetest.Must
	root      = meta.System
	appending = vfs.OpenFlags{Write: true, Append: true}
	reading   = vfs.OpenFlags{Read: true}
)

// cluster is whole nodes in memory, whose addresses are their names.
type cluster struct {
	t       *testing.T
	names   []string
	engines map[string]*engine.Engine
	servers map[string]*server.Server
	plugs   map[string]*plug
	slots   atomic.Uint64
}

// plug is a node's network, which can be cut off from the other nodes for good.
type plug struct {
	network.Network
	conns  sync.Map
	pulled atomic.Bool
}

func (p *plug) Dial(ctx context.Context, address string) (net.Conn, string, error) {
	return p.note(p.Network.Dial(ctx, address))
}

func (p *plug) Accept() (net.Conn, string, error) { return p.note(p.Network.Accept()) }

func (p *plug) note(conn net.Conn, name string, err error) (net.Conn, string, error) {
	if err == nil {
		p.conns.Store(conn, nil)
		if p.pulled.Load() {
			conn.Close()
		}
	}
	return conn, name, err
}

func (p *plug) pull() {
	p.pulled.Store(true)
	for conn := range p.conns.Range {
		conn.(net.Conn).Close()
	}
}

// bugs fails the test if a server logs an error, as it does when it has recovered from a panic.
type bugs struct{ t *testing.T }

func (b bugs) Write(p []byte) (int, error) {
	b.t.Errorf("%s", p)
	return len(p), nil
}

// run runs a test on virtual time.
func run(t *testing.T, nodes int, test func(t *testing.T, c *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, engines: map[string]*engine.Engine{}, servers: map[string]*server.Server{}, plugs: map[string]*plug{}}
		peers := map[string]string{}
		for i := range nodes {
			name := fmt.Sprint("n", i+1)
			c.names = append(c.names, name)
			peers[name] = name
		}
		networks := nodetest.Networks(c.names...)
		engines, errs := make([]*engine.Engine, nodes), make([]error, nodes)
		var starting sync.WaitGroup
		for i, name := range c.names {
			plugged := &plug{Network: networks[name]}
			c.plugs[name] = plugged
			starting.Go(func() {
				engines[i], errs[i] = engine.Open(t.Context(), engine.Config{
					Name: name, Network: plugged, Peers: peers, Disk: crashable.New(1 << 30).Mount(),
					Store: tlog.Options{JournalBytes: 64 << 10}, SegmentBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler),
				})
			})
		}
		starting.Wait()
		must(t, errors.Join(errs...))
		t.Cleanup(func() { time.Sleep(time.Minute) }) // Whatever is left of the connections ends.
		for i, name := range c.names {
			must(t, engines[i].Ready(t.Context()))
			c.engines[name] = engines[i]
			c.servers[name] = server.New(engines[i], slog.New(slog.NewTextHandler(bugs{t}, &slog.HandlerOptions{Level: slog.LevelError})))
			t.Cleanup(func() { c.stop(name) })
		}
		test(t, c)
	})
}

func (c *cluster) stop(node string) {
	c.servers[node].Close()
	_ = c.engines[node].Close()
}

// serving returns the nodes that have handles open.
func (c *cluster) serving() (nodes []string) {
	synctest.Wait()
	for _, name := range c.names {
		if c.engines[name].Err() == nil && c.engines[name].Stats().Handles > 0 {
			nodes = append(nodes, name)
		}
	}
	return nodes
}

func hostCredential(name string) certs.Credential {
	return certs.Credential{Name: name, Terms: certs.Terms{Role: certs.Host, Path: "/"}, Issued: time.Now(), Expires: time.Now().Add(1000 * time.Hour)}
}

// host is a mount, and the state of its lines to the nodes.
type host struct {
	*remote.FileSystem
	*cluster
	credential certs.Credential

	mu    sync.Mutex
	cut   map[string]bool
	lines map[string]*line
}

// line is a connection that can lose what is sent in either direction.
type line struct {
	net.Conn
	deaf, mute atomic.Bool
}

func (l *line) Read(p []byte) (int, error) {
	for {
		if n, err := l.Conn.Read(p); err != nil || !l.deaf.Load() {
			return n, err
		}
	}
}

func (l *line) Write(p []byte) (int, error) {
	if l.mute.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

// mount returns a mount whose home is n1, once it has a link to every node.
func (c *cluster) mount(name string, changes ...func(*remote.Config)) *host {
	c.t.Helper()
	h := &host{cluster: c, credential: hostCredential(name), cut: map[string]bool{}, lines: map[string]*line{}}
	config := remote.Config{Addresses: c.names[:1], Dial: h.dial, WriteTimeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&config)
	}
	var err error
	h.FileSystem, err = remote.Dial(c.t.Context(), config)
	must(c.t, err)
	c.t.Cleanup(h.Close)
	nodetest.Eventually(c.t, "the mount has learned of every node", func() bool { return h.Stats().Nodes == len(c.names) })
	return h
}

func (h *host) dial(_ context.Context, address string) (net.Conn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cut[address] {
		return nil, syscall.EHOSTUNREACH
	}
	here, there := net.Pipe()
	go h.servers[address].ServeConn(there, h.credential)
	h.lines[address] = &line{Conn: here}
	return h.lines[address], nil
}

func (h *host) line(node string) *line {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lines[node]
}

// isolate silently drops all that goes between the host and some nodes.
func (h *host) isolate(nodes ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, node := range nodes {
		h.cut[node] = true
		h.lines[node].deaf.Store(true)
		h.lines[node].mute.Store(true)
	}
}

func (h *host) rejoin() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.cut)
}

// file is a handle whose writes are tagged, as package fs does it.
type file struct {
	vfs.Handle
	t   *testing.T
	tag vfs.Tag
}

func (h *host) open(name string, flags vfs.OpenFlags) *file {
	h.t.Helper()
	ctx, at := h.t.Context(), nodetest.At(name)
	var handle vfs.Handle
	found, err := h.Lookup(ctx, root, at.Dir, name)
	if err == nil {
		handle, err = h.Open(ctx, root, found.Ref, at, flags)
	} else {
		handle, err = h.OpenOrCreate(ctx, root, at, 0o644, flags)
	}
	must(h.t, err)
	return &file{handle, h.t, vfs.Tag{Slot: h.slots.Add(1)}}
}

func (f *file) next(data string) vfs.Write {
	f.tag.Sequence++
	return vfs.Write{Data: []byte(data), Append: true, Process: 1, Tag: f.tag}
}

func (f *file) write(data string) error { return f.Write(f.t.Context(), f.next(data)) }

func (f *file) start(data string) error {
	done := make(chan error, 1)
	f.StartWrite(f.next(data), func() {}, func(err error) { done <- err })
	return <-done
}

func (f *file) ref() vfs.Ref { return vfs.Ref{ID: f.Opened().ID} }

// lock takes a lock without waiting. Every mount uses the same owner, which must not make them one.
func (f *file) lock() error {
	return f.SetLock(f.t.Context(), nil, vfs.Lock{Owner: 1, Type: vfs.Exclusive})
}

func (h *host) set(f *file, name, value string) {
	h.t.Helper()
	must(h.t, h.ChangeXattr(h.t.Context(), root, f.ref(), meta.XattrChange{Name: meta.ControlPrefix + name, Value: value}))
}

func (h *host) get(f *file, name string) string {
	h.t.Helper()
	value, err := h.GetXattr(h.t.Context(), root, f.ref(), meta.ControlPrefix+name)
	must(h.t, err)
	return value
}

func (h *host) wantText(name, want string) {
	h.t.Helper()
	f := h.open(name, reading)
	got := make([]byte, len(want)+1)
	n, err := f.ReadAt(h.t.Context(), h.t.Context(), got, 0)
	if string(got[:n]) != want || !errors.Is(err, io.EOF) {
		h.t.Fatalf("%s has %.100q (%v), and should have %.100q", name, got[:n], err, want)
	}
	must(h.t, f.Close(h.t.Context()))
}

func wantMention(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("want %q in: %v", want, got)
	}
}
