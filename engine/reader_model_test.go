package engine_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const (
	modelSegmentBytes = 512
	// No segment has more records: each append takes over 64 bytes of it, and has at most 4.
	modelSegmentRecords = 4 * (modelSegmentBytes/64 + 1)
)

// readerModel is one log on one node, beside what it should hold.
type readerModel struct {
	disk   *crashable.Disk
	engine *engine.Engine
	log    *engine.File

	records  []tlog.Record
	end      tlog.Position
	first    uint64
	retain   *uint64
	pointers map[string]uint64
	readers  []*modelReader
}

type modelReader struct {
	*engine.Reader
	at     uint64
	parent *modelReader
}

func TestReadersAgainstAModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &readerModel{disk: crashable.New(1 << 30), pointers: map[string]uint64{}}
			m.start(t)
			defer func() { _ = m.engine.Close() }()
			var err error
			m.log, err = m.engine.Session().Create(context.Background(), "log", 0o644)
			m.expect(t, err, nil)
			t.Repeat(map[string]func(*rapid.T){
				"append": m.append, "retain": m.setRetention, "trim": m.trim, "restart": m.restart, "pointer": m.movePointer,
				"open": m.open, "close": m.close, "next": m.next, "seek": m.seek, "back": m.back,
				"child": m.child, "commit": m.commit, "save": m.save, "": m.check,
			})
		})
	})
}

func (m *readerModel) expect(t *rapid.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func (m *readerModel) start(t *rapid.T) {
	config := engine.Config{Disk: m.disk.Mount(), SegmentBytes: modelSegmentBytes, Logger: slog.New(slog.DiscardHandler)}
	config.Store = tlog.Options{JournalBytes: 64 << 10, IndexBytes: 128, MaxOpenFiles: 4}
	var err error
	m.engine, err = engine.Open(context.Background(), config)
	m.expect(t, err, nil)
	m.expect(t, m.engine.Ready(context.Background()), nil)
}

func (m *readerModel) restart(t *rapid.T) {
	if rapid.Bool().Draw(t, "power loss") {
		m.disk.Crash(rand.New(rand.NewPCG(1, 1)), 0)
	}
	_ = m.engine.Close() // fails after a power loss
	m.readers = nil
	m.start(t)
	var err error
	m.log, err = m.engine.Session().Find(context.Background(), "log", engine.FindOptions{})
	m.expect(t, err, nil)
	time.Sleep(3 * time.Second) // Trimming waits this long for a mount to resume its readers.
	m.trim(t)
}

func (m *readerModel) append(t *rapid.T) {
	ctx := context.Background()
	w, err := m.log.OpenWriter(ctx, engine.WriterOptions{})
	m.expect(t, err, nil)
	for _, sizes := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(1, 150), 1, 4), 1, 8).Draw(t, "batches") {
		time.Sleep(time.Duration(sizes[0] % 2)) // some batches share a time
		var run tlog.Run
		want := m.end.Record
		for _, size := range sizes {
			record := tlog.Record{Position: m.end, Time: time.Now().UnixNano(), Data: bytes.Repeat([]byte{byte(m.end.Record)}, size)}
			m.records = append(m.records, record)
			m.end = tlog.Position{Record: m.end.Record + 1, Offset: m.end.Offset + uint64(size)}
			run.Add(record.Data)
		}
		if first, err := w.AppendBatch(ctx, engine.Batch{Runs: []tlog.Run{run}}); err != nil || first != want {
			t.Fatalf("appended at %d, want %d: %v", first, want, err)
		}
	}
	m.expect(t, w.Close(ctx), nil)
}

func (m *readerModel) state(t *rapid.T) engine.Info {
	info, err := m.log.Stat(context.Background())
	m.expect(t, err, nil)
	return info
}

func (m *readerModel) setRetention(t *rapid.T) {
	m.retain = new(rapid.Uint64Range(0, 20).Draw(t, "records"))
	m.expect(t, m.log.Set(context.Background(), "retain.records", fmt.Sprint(*m.retain)), nil)
}

// needed is the first record that must be kept.
func (m *readerModel) needed() uint64 {
	if m.retain == nil {
		return 0
	}
	needed := m.end.Record - min(*m.retain, m.end.Record)
	for _, at := range m.pointers {
		needed = min(needed, at)
	}
	for _, r := range m.readers {
		needed = min(needed, r.at)
	}
	return max(needed, m.first)
}

// trim lets time pass, which is when the node does its maintenance.
func (m *readerModel) trim(t *rapid.T) {
	time.Sleep(time.Second)
	m.check(t)
	if m.first+modelSegmentRecords < m.needed() {
		t.Fatalf("the log begins at %d, though nothing before %d is needed", m.first, m.needed())
	}
}

func (m *readerModel) position(record uint64) tlog.Position {
	if record == m.end.Record {
		return m.end
	}
	return m.records[record].Position
}

func (m *readerModel) check(t *rapid.T) {
	synctest.Wait()
	state, pointers := m.state(t), map[string]tlog.Position{}
	if first := state.First.Record; first < m.first || first > m.needed() {
		t.Fatalf("the log began at %d and now begins at %d, with %d needed", m.first, first, m.needed())
	}
	m.first = state.First.Record
	for name, at := range m.pointers {
		pointers[name] = m.position(at)
	}
	if state.First != m.position(m.first) || state.Next != m.end || !maps.Equal(state.Pointers, pointers) {
		t.Fatalf("the log is %v to %v with %v, want %v to %v with %v", state.First, state.Next, state.Pointers, m.position(m.first), m.end, pointers)
	}
	for _, r := range m.readers {
		remaining, err := r.Remaining(context.Background())
		if err != nil || r.Position() != m.position(r.at) || remaining != m.end.Record-r.at {
			t.Fatalf("a reader is at %v with %d left, want %v: %v", r.Position(), remaining, m.position(r.at), err)
		}
	}
}

func (m *readerModel) pointerName(t *rapid.T) string {
	return rapid.SampledFrom([]string{"p", "q"}).Draw(t, "pointer")
}

func (m *readerModel) movePointer(t *rapid.T) {
	ctx, name := context.Background(), m.pointerName(t)
	if _, exists := m.pointers[name]; exists && rapid.Bool().Draw(t, "release") {
		m.expect(t, m.log.ReleasePointer(ctx, name), nil)
		delete(m.pointers, name)
		return
	}
	to := m.end.Record + 1 - rapid.Uint64Range(0, m.end.Record+1).Draw(t, "back")
	switch err := m.log.SetPointer(ctx, name, fmt.Sprint(to)); {
	case to > m.end.Record:
		m.expect(t, err, errcode.Invalid)
	case to < m.first:
		m.expect(t, err, errcode.Trimmed)
	default:
		m.expect(t, err, nil)
		m.pointers[name] = to
	}
}

func (m *readerModel) open(t *rapid.T) {
	view, at := engine.View{}, m.first
	if name := m.pointerName(t); m.pointers[name] > 0 {
		view.Pointer, at = name, m.pointers[name]
	} else if rapid.Bool().Draw(t, "end") {
		view.End = true
		at = m.end.Record
	}
	r, err := m.log.OpenReader(context.Background(), view)
	m.expect(t, err, nil)
	m.readers = append(m.readers, &modelReader{Reader: r, at: at})
}

func (m *readerModel) reader(t *rapid.T) *modelReader {
	if len(m.readers) == 0 {
		m.open(t)
	}
	return m.readers[rapid.IntRange(0, len(m.readers)-1).Draw(t, "reader")]
}

func (m *readerModel) close(t *rapid.T) {
	closed := m.reader(t)
	closed.Close()
	m.readers = slices.DeleteFunc(m.readers, func(r *modelReader) bool { return r == closed })
}

func (m *readerModel) next(t *rapid.T) {
	r := m.reader(t)
	for range rapid.IntRange(1, 60).Draw(t, "count") {
		got, err := r.Next(context.Background())
		if r.at == m.end.Record {
			m.expect(t, err, io.EOF)
			return
		}
		if want := m.records[r.at]; err != nil || got.Position != want.Position || got.Time != want.Time || !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("read %v, want %v: %v", got, want, err)
		}
		r.at++
	}
}

func (m *readerModel) moved(t *rapid.T, r *modelReader, to uint64, err error) {
	if to < m.first {
		m.expect(t, err, errcode.Trimmed)
		return
	}
	m.expect(t, err, nil)
	r.at = to
}

func (m *readerModel) seek(t *rapid.T) {
	r, to := m.reader(t), m.end.Record-rapid.Uint64Range(0, m.end.Record).Draw(t, "back")
	seek := tlog.AtRecord(to)
	switch axis := rapid.SampledFrom([]tlog.Axis{tlog.ByRecord, tlog.ByOffset, tlog.ByTime}).Draw(t, "axis"); {
	case to == m.end.Record:
	case axis == tlog.ByOffset:
		seek = tlog.AtOffset(m.records[to].Offset + rapid.Uint64Range(0, uint64(len(m.records[to].Data)-1)).Draw(t, "byte"))
	case axis == tlog.ByTime:
		at := m.records[to].Time
		seek, to = tlog.AtTime(at), uint64(sort.Search(len(m.records), func(i int) bool { return m.records[i].Time >= at }))
	}
	m.moved(t, r, to, r.Seek(context.Background(), seek))
}

func (m *readerModel) back(t *rapid.T) {
	r := m.reader(t)
	if err := r.Back(context.Background()); r.at == 0 {
		m.expect(t, err, errcode.Trimmed)
	} else {
		m.moved(t, r, r.at-1, err)
	}
}

func (m *readerModel) child(t *rapid.T) {
	parent := m.reader(t)
	child, err := parent.Child()
	m.expect(t, err, nil)
	m.readers = append(m.readers, &modelReader{child, parent.at, parent})
}

func (m *readerModel) commit(t *rapid.T) {
	r := m.reader(t)
	r.Commit()
	if r.parent != nil {
		r.parent.at = r.at
	}
}

func (m *readerModel) save(t *rapid.T) {
	r, name := m.reader(t), m.pointerName(t)
	m.expect(t, r.Save(context.Background(), name), nil)
	m.pointers[name] = r.at
}
