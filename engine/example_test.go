package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

var ctx = context.Background()

// The examples panic on any error, to stay short.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// newLog starts a node in a temporary directory, and gives it one log with some records.
func newLog(records ...string) (log *engine.File, stop func()) {
	dir := must(os.MkdirTemp("", "tlogfs-example"))
	node := must(engine.Open(ctx, engine.Config{DataDir: dir}))
	log = must(node.Session().Create(ctx, "app.log", 0o644))
	w := must(log.OpenWriter(ctx, engine.WriterOptions{}))
	for _, record := range records {
		check(w.Append(ctx, []byte(record)))
	}
	check(w.Close(ctx))
	return log, func() { check(errors.Join(node.Close(), os.RemoveAll(dir))) }
}

// printAll prints a reader's records up to its end.
func printAll(r *engine.Reader) {
	for {
		record, err := r.Next(ctx)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		fmt.Println(record.Record, string(record.Data))
	}
}

// A node keeps its logs in a directory, and finds them there when it is opened again.
func Example() {
	dir := must(os.MkdirTemp("", "tlogfs-example"))
	defer os.RemoveAll(dir)

	node := must(engine.Open(ctx, engine.Config{DataDir: dir}))
	log := must(node.Session().Create(ctx, "app.log", 0o644))
	w := must(log.OpenWriter(ctx, engine.WriterOptions{}))
	check(w.Append(ctx, []byte("started")))
	check(w.Append(ctx, []byte("stopped")))
	check(w.Close(ctx))
	check(node.Close())

	node = must(engine.Open(ctx, engine.Config{DataDir: dir}))
	defer node.Close()
	log = must(node.Session().Find(ctx, "app.log", engine.FindOptions{}))
	r := must(log.OpenReader(ctx, engine.View{}))
	defer r.Close()
	printAll(r)
	// Output:
	// 0 started
	// 1 stopped
}

// A batch is appended whole or not at all, and can require the log to end where the writer thinks it does.
func ExampleWriter_AppendBatch() {
	log, stop := newLog("begin")
	defer stop()
	w := must(log.OpenWriter(ctx, engine.WriterOptions{}))
	defer w.Close(ctx)

	batch := engine.NewBatch([]byte("debit"), []byte("credit"))
	batch.IfNext = new(uint64(1))
	fmt.Println("first record:", must(w.AppendBatch(ctx, batch)))
	_, err := w.AppendBatch(ctx, batch)
	fmt.Println(errors.Is(err, errcode.NotAtEnd), err)
	// Output:
	// first record: 1
	// true the next record is 3, not 1
}

// A reader that follows waits for new records, and ends when the log is closed.
func ExampleFile_OpenReader_follow() {
	log, stop := newLog("old")
	defer stop()
	r := must(log.OpenReader(ctx, engine.View{End: true, Follow: true}))
	defer r.Close()

	w := must(log.OpenWriter(ctx, engine.WriterOptions{}))
	defer w.Close(ctx)
	closed := make(chan error)
	go func() { closed <- errors.Join(w.Append(ctx, []byte("new")), log.CloseLog(ctx)) }()
	printAll(r)
	check(<-closed)
	// Output: 1 new
}

// A consumer scans from a named pointer, and saves its place there. Retention keeps what it has not read.
func ExampleReader_Save() {
	log, stop := newLog("a", "b", "c")
	defer stop()
	check(log.SetPointer(ctx, "billing", "start"))

	r := must(log.OpenReader(ctx, engine.View{Pointer: "billing", Before: new(uint64(2))}))
	printAll(r)
	check(r.Save(ctx, "billing"))
	r.Close()

	fmt.Println("later:")
	r = must(log.OpenReader(ctx, engine.View{Pointer: "billing"}))
	defer r.Close()
	printAll(r)
	// Output:
	// 0 a
	// 1 b
	// later:
	// 2 c
}

// A record can be looked up by its number, by a byte in it, or by its time.
func ExampleReader_Seek() {
	log, stop := newLog("zero", "one", "two")
	defer stop()
	r := must(log.OpenReader(ctx, engine.View{}))
	defer r.Close()

	for _, seek := range []tlog.Seek{tlog.AtRecord(2), tlog.AtOffset(5), tlog.AtTime(time.Now().Add(-time.Hour).UnixNano())} {
		check(r.Seek(ctx, seek))
		fmt.Println(string(must(r.Next(ctx)).Data))
	}
	// Output:
	// two
	// one
	// zero
}

// Closing a log is final.
func ExampleFile_CloseLog() {
	log, stop := newLog("last words")
	defer stop()

	check(log.CloseLog(ctx))
	_, err := log.OpenWriter(ctx, engine.WriterOptions{})
	fmt.Println(must(log.Stat(ctx)).State, errors.Is(err, errcode.Closed))
	// Output: closed true
}

// A closed log moves to an archive in the background, and is read from there as before.
func ExampleFile_Archive() {
	log, stop := newLog("kept")
	defer stop()

	check(log.CloseLog(ctx))
	check(log.Archive(ctx, "")) // With no ArchiveRoots in the Config, this is a directory inside DataDir.
	for must(log.Stat(ctx)).State != meta.Archived {
		time.Sleep(10 * time.Millisecond)
	}
	r := must(log.OpenReader(ctx, engine.View{}))
	defer r.Close()
	printAll(r)
	// Output: 0 kept
}
