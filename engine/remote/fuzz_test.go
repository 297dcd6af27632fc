package remote_test

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func helloFrame(version uint32) wire.Frame {
	return wire.Frame{Kind: wire.HelloFrame, Message: codec.Marshal(wire.Hello{Version: version})}
}

func callFrame(r *wire.Request) wire.Frame {
	return wire.Frame{Kind: wire.CallFrame, ID: 1, Message: codec.Marshal(r)}
}

func (c *cluster) connect() net.Conn {
	here, there := net.Pipe()
	go c.servers["n1"].ServeConn(there, hostCredential("fuzz"))
	return here
}

// recorder is a connection that keeps what is written to it.
type recorder struct {
	net.Conn
	written chan []byte
}

func (r recorder) Write(p []byte) (int, error) {
	r.written <- bytes.Clone(p)
	return len(p), nil
}

func (recorder) Close() error { return nil }

func encode(frames ...wire.Frame) (encoded []byte) {
	r := recorder{written: make(chan []byte)}
	conn := wire.NewConn(r, 0, nil)
	defer conn.Close()
	for _, f := range frames {
		conn.Send(f)
		encoded = append(encoded, <-r.written...)
	}
	return encoded
}

// wantServing requires that the node serves another mount, and has given up all handles of the first.
func (c *cluster) wantServing() {
	time.Sleep(time.Minute)
	if nodes := c.serving(); len(nodes) > 0 {
		c.t.Errorf("the node still has handles")
	}
	h := c.mount("h")
	must(c.t, h.open("afterwards", appending).write("x"))
	h.wantText("afterwards", "x")
}

func FuzzANodeSurvivesAnyBytes(f *testing.F) {
	write := wire.Write{Handle: 1, Write: vfs.Write{Append: true}}
	f.Add(encode(
		callFrame(&wire.Request{Op: wire.OpenOrCreate, Handle: 1, At: nodetest.At("log"), Mode: 0o644, Flags: vfs.OpenFlags{Read: true, Write: true}}),
		wire.Frame{Kind: wire.WatchFrame},
		wire.Frame{Kind: wire.WriteFrame, ID: 2, Message: write.AppendTo(nil), Data: []byte("record")},
		callFrame(&wire.Request{Op: wire.SetLock, Handle: 1, Waits: true, Lock: vfs.Lock{Type: vfs.Exclusive}}),
		callFrame(&wire.Request{Op: wire.ReadAt, Handle: 1, Bytes: 100}),
		wire.Frame{Kind: wire.InterruptFrame, ID: 1},
		callFrame(&wire.Request{Op: wire.Close, Handle: 1}),
	))
	f.Add(bytes.Repeat([]byte{0xff}, 40))
	f.Fuzz(func(t *testing.T, input []byte) {
		run(t, 1, func(_ *testing.T, c *cluster) {
			conn := c.connect()
			go io.Copy(io.Discard, conn) //nolint:errcheck // it ends with the connection
			_, _ = conn.Write(encode(helloFrame(wire.Version)))
			for i := range input {
				_, _ = conn.Write(input[i : i+1])
				synctest.Wait()
			}
			conn.Close()
			c.wantServing()
		})
	})
}

// fill gives a value fields that are mostly small enough to name files and handles which exist.
func fill(v reflect.Value, random *rand.Rand) {
	if !v.CanSet() || random.IntN(4) == 0 {
		return
	}
	number := uint64(random.IntN(5))
	if random.IntN(10) == 0 {
		number = math.MaxUint64 >> random.IntN(64)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), random)
	case kind == reflect.String:
		texts := []string{
			"", "", "", "", "a", "b", "a@json", ".", "..", "a/b", "\x00", "follow", "json", "local", "series", "record=9,follow",
			"user.tlog.rotate", "user.tlog.error", "user.tlog.pointer.p", "user.tlog.framing", "lines",
		}
		v.SetString(texts[random.IntN(len(texts))])
	case kind == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case v.CanUint():
		v.SetUint(number)
	case v.CanInt():
		v.SetInt(int64(number))
	}
}

// The bytes of FuzzANodeSurvivesAnyBytes seldom decode. These calls all do, and so reach the file system.
func FuzzANodeSurvivesAnyCalls(f *testing.F) {
	for seed := range uint64(3) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		run(t, 1, func(t *testing.T, c *cluster) {
			h, random := c.mount("owner"), rand.New(rand.NewPCG(seed, 0))
			var states []vfs.HandleState
			for _, f := range []*file{h.open("a", appending), h.open("a@follow", reading), h.open("b", reading)} {
				f.Track(func(state vfs.HandleState) { states = append(states, state) })
				_ = f.write("line\n") // Only the first is a writer.
				must(t, f.Close(t.Context()))
			}
			conn := c.connect()
			go io.Copy(io.Discard, conn) //nolint:errcheck // it ends with the connection
			frame := helloFrame(wire.Version)
			for range 1000 {
				_, err := conn.Write(encode(frame))
				must(t, err)
				time.Sleep(time.Millisecond)
				// A second read would wait on a mutex behind a follower's, and that stops the virtual clock.
				if r := new(wire.Request); wire.UnmarshalRequest(frame.Message, r) == nil && r.Op == wire.ReadAt {
					_, err = conn.Write(encode(wire.Frame{Kind: wire.CancelFrame, ID: frame.ID}))
					must(t, err)
					synctest.Wait()
				}
				frame = randomFrame(random, states)
			}
			conn.Close()
			c.wantServing()
		})
	})
}

func randomFrame(random *rand.Rand, states []vfs.HandleState) wire.Frame {
	var r wire.Request
	var w wire.Write
	fill(reflect.ValueOf(&r).Elem(), random)
	fill(reflect.ValueOf(&w).Elem(), random)
	switch random.IntN(8) {
	case 0:
		return wire.Frame{Kind: wire.WriteFrame, Message: w.AppendTo(nil), Data: w.Data}
	case 1:
		return wire.Frame{Kind: wire.CancelFrame + wire.Kind(random.IntN(4)), ID: uint64(random.IntN(5))}
	case 2:
		r.Op, r.State = wire.Resume, new(states[random.IntN(len(states))])
		fields := reflect.ValueOf(r.State).Elem()
		fill(fields.Field(random.IntN(fields.NumField())), random)
	case 3:
		r.Op = wire.Open + wire.Op(random.IntN(4))
	case 4, 5:
		r.Op = wire.ReadAt + wire.Op(random.IntN(9))
	default:
		r.Op = wire.Op(random.IntN(20))
	}
	r.Bytes %= wire.MaxDataBytes
	r.Waits = r.Waits && (r.Op == wire.ReadAt || r.Op == wire.SetLock)
	return callFrame(&r)
}

func TestAnotherVersionOfTheProtocolIsRefusedByName(t *testing.T) {
	run(t, 1, func(t *testing.T, c *cluster) {
		conn := wire.NewConn(c.connect(), wire.MaxReplyBytes, func() {})
		defer conn.Close()
		conn.Send(helloFrame(wire.Version + 1))
		f, err := conn.Receive()
		must(t, err)
		var welcome wire.Welcome
		must(t, wire.Unmarshal(f.Message, &welcome))
		wantMention(t, welcome.Refusal, "version 2 of the mount protocol, and this node 1")
	})
}
