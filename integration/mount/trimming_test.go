package mount

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// pathFollower follows a log as shippers do. It compares what stat says of the path and of its descriptor
// with its own offset. Another inode means a rotation, and a smaller size means a truncation.
type pathFollower struct {
	path   string
	output io.Writer
	file   *os.File
	offset int64
	// reopens counts the rotations and truncations that the follower has detected.
	reopens int
}

func followPath(t *testing.T, path string, output io.Writer) *pathFollower {
	t.Helper()
	f := &pathFollower{path: path, output: output, file: open(t, path, os.O_RDONLY)}
	t.Cleanup(func() { f.file.Close() })
	return f
}

// poll copies what is new to the output.
func (f *pathFollower) poll() error {
	byPath, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	byDescriptor, err := f.file.Stat()
	if err != nil {
		return err
	}
	replaced := !os.SameFile(byPath, byDescriptor) || min(byPath.Size(), byDescriptor.Size()) < f.offset
	// The old file is read to its end before it is closed, because it may have grown before it was rotated.
	data, err := io.ReadAll(f.file)
	if err != nil {
		return err
	}
	f.offset += int64(len(data))
	if _, err := f.output.Write(data); err != nil || !replaced {
		return err
	}
	f.file.Close()
	f.offset = 0
	f.reopens++
	f.file, err = os.Open(f.path)
	return err
}

func TestAFollowerDoesNotNoticeTrimming(t *testing.T) {
	t.Parallel()
	for _, on := range []int{0, 1} {
		t.Run(fmt.Sprint("on n", on+1), func(t *testing.T) {
			t.Parallel()
			const recordBytes, batch = 64 << 10, 16
			c := start(t, 3, "--segment-size", "1MiB")
			log, followed := c.Nodes[0].Path("log"), c.Nodes[on].Path("log")
			cluster.Must(t, echo(log))
			cluster.SetAttrs(t, log, "retain.bytes=2MiB")
			var got, want strings.Builder
			follower := followPath(t, followed, &got)
			for round := range 8 {
				want.WriteString(fill(t, log, round*batch, (round+1)*batch, recordBytes))
				cluster.Must(t, follower.poll())
				if round >= 3 {
					cluster.Eventually(t, trimmedPast(t, log, (round-3)*batch))
				}
				cluster.Must(t, follower.poll())
				equal(t, follower.reopens, 0)
			}
			equal(t, got.String(), want.String())

			// Other processes see just what is kept, while the follower still has the log open.
			cluster.SetAttrs(t, log, "retain.bytes=1GiB")
			shell(t, c, fmt.Sprintf(`cd %q
				cat log@record="$(get first log)" >"$WORK/kept"
				cat log | cmp - "$WORK/kept"
				cp log "$WORK/copy"
				cmp "$WORK/copy" "$WORK/kept"
				tar -cf - log | tar -xOf - | cmp - "$WORK/kept"
				is "$(wc -c <"$WORK/kept") log" wc -c log`, c.Nodes[on].Mount))
		})
	}
}

func TestFollowersGetEveryLineOnceThroughTrimsAndRotationsOnAnotherNode(t *testing.T) {
	t.Parallel()
	rounds := scaled(50, 5)
	c := start(t, 3, "--segment-size", "4096")
	log, followed := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	writer := open(t, log, appending)
	cluster.SetAttrs(t, log, "retain.records=1")

	tail := c.Group().Command("tail", "-n", "+1", "-s", "0.01", "-F", followed)
	tail.Stdout = open(t, c.Dir+"/tail", appending)
	cluster.Must(t, tail.Start())
	defer func() { _ = errors.Join(tail.Process.Kill(), tail.Wait()) }()
	follower := followPath(t, followed, open(t, c.Dir+"/follower", appending))
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			if err := follower.poll(); err != nil {
				t.Error(err)
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	}()
	finish := func() {
		stop()
		<-stopped
	}
	defer finish()

	var want string
	lines := 0
	appendLines := func(count int) {
		t.Helper()
		for range count {
			line := numbered(lines, lines+1, 2100)
			cluster.Must(t, write(writer, line))
			want += line
			lines++
		}
	}
	awaitFollowers := func() {
		t.Helper()
		for _, name := range []string{"tail", "follower"} {
			cluster.Eventually(t, func() error {
				got := read(t, c.Dir+"/"+name)
				if !strings.HasPrefix(want, got) {
					t.Fatalf("%s skipped or repeated a line; it got %v", name, strings.Fields(got))
				}
				return cluster.Holds(c.Dir+"/"+name, want)()
			})
		}
	}
	// On a disk too, tail -F misses what is written just before a rotation, and a log that is rotated before
	// it is opened. So the followers catch up on each side of a rotation. They do not catch up before a trim.
	appendLines(1)
	awaitFollowers()
	for round := range rounds {
		first := number(t, log, "first")
		appendLines(4)
		cluster.Eventually(t, trimmedPast(t, log, first))
		appendLines(1)
		awaitFollowers()
		cluster.SetAttrs(t, log, fmt.Sprint("rotate=log.", round))
		appendLines(1)
		awaitFollowers()
	}
	finish()
	equal(t, follower.reopens, rounds)
}

// checkpoint is what logtail and shippers save between runs.
type checkpoint struct {
	inode  uint64
	offset int64
}

func inodeOf(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// readNew reads what follows the checkpoint and moves it. It starts again at 0 if the file is another or has shrunk.
func (c *checkpoint) readNew(t *testing.T, path string) string {
	t.Helper()
	info, err := os.Stat(path)
	cluster.Must(t, err)
	if inodeOf(info) != c.inode || info.Size() < c.offset {
		*c = checkpoint{inode: inodeOf(info)}
	}
	file := open(t, path, os.O_RDONLY)
	defer file.Close()
	_, err = file.Seek(c.offset, io.SeekStart)
	cluster.Must(t, err)
	text := readRest(t, file)
	c.offset += int64(len(text))
	return text
}

func TestAReaderThatRestartsFromACheckpointSkipsNothing(t *testing.T) {
	t.Parallel()
	const lineBytes = 1000
	c := start(t, 3, "--segment-size", "4096")
	for _, reader := range c.Nodes[:2] {
		t.Run("on "+reader.Name, func(t *testing.T) {
			log, path := c.Nodes[0].Path(reader.Name), reader.Path(reader.Name)
			fill(t, log, 0, 20, lineBytes)
			// The pointer decides when and how far the log is trimmed.
			cluster.SetAttrs(t, log, "pointer.keep=0", "retain.records=1")
			trimTo := func(record int) {
				t.Helper()
				cluster.SetAttrs(t, log, fmt.Sprint("pointer.keep=", record))
				cluster.Eventually(t, trimmedPast(t, log, record-5))
			}
			var saved checkpoint
			resumesWith := func(want string) {
				t.Helper()
				if got := saved.readNew(t, path); !strings.HasSuffix(got, want) {
					t.Fatalf("the reader got the lines %v, and needed %v", strings.Fields(got), strings.Fields(want))
				}
			}
			resumesWith(numbered(0, 20, lineBytes))

			// Without a trim nothing is repeated.
			added := fill(t, log, 20, 21, lineBytes)
			equal(t, saved.readNew(t, path), added)

			// The log grows by more than is trimmed, so its size does not reveal the trim.
			added = fill(t, log, 21, 60, lineBytes)
			trimTo(15)
			resumesWith(added)

			// This checkpoint comes from a follower that had the log open during a trim.
			follower := followPath(t, path, io.Discard)
			cluster.Must(t, follower.poll())
			trimTo(30)
			cluster.Must(t, follower.poll())
			info, err := follower.file.Stat()
			cluster.Must(t, err)
			saved = checkpoint{inode: inodeOf(info), offset: follower.offset}
			cluster.Must(t, follower.file.Close())
			resumesWith(fill(t, log, 60, 100, lineBytes))
		})
	}
}

type holdingReader struct {
	Host             string
	PID, UID, Record int
}

func holdingReaders(t *testing.T, log string) []holdingReader {
	t.Helper()
	var status struct {
		Readers struct{ Holding []holdingReader }
	}
	cluster.Must(t, json.Unmarshal([]byte(cluster.Attr(t, log, "status")), &status))
	return status.Readers.Holding
}

func TestStatusNamesAReaderThatHoldsRecordsBack(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "--segment-size", "4096")
	log := c.Nodes[0].Path("log")
	fill(t, log, 0, 40, 500)
	reader := open(t, c.Nodes[1].Path("log"), os.O_RDONLY)
	_, err := reader.ReadAt(make([]byte, 100), 600)
	cluster.Must(t, err)
	cluster.SetAttrs(t, log, "retain.records=1")
	want := []holdingReader{{Host: daemonOf(c.Nodes[1]).Name, PID: os.Getpid(), UID: os.Getuid(), Record: 1}}
	cluster.Eventually(t, func() error {
		if got := holdingReaders(t, log); !slices.Equal(got, want) {
			return fmt.Errorf("the holding readers are %+v, want %+v", got, want)
		}
		return nil
	})
	cluster.WantText(t, c.Nodes[0].MustCLI(t, "status", "log"), fmt.Sprint(os.Getpid()))
}

// rsyslog's imfile keeps a second descriptor at byte 512, which it uses only to identify the file.
func TestOnlyAnIdleReaderStopsHoldingRecordsBack(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "--segment-size", "4096")
	here, there := c.Nodes[0], c.Nodes[1]
	var text string
	for _, name := range []string{"pointer", "slow", "default", "idle"} {
		text = fill(t, here.Path(name), 0, 40, 1000)
	}
	cluster.SetAttrs(t, here.Path("pointer"), "pointer.p=0", "retain.records=1", "retain.idle-reader=2s")
	equal(t, cluster.Attr(t, here.Path("default"), "retain.idle-reader"), "10m")
	patient := open(t, there.Path("default"), os.O_RDONLY)
	cluster.SetAttrs(t, here.Path("default"), "retain.records=1")
	slow := open(t, there.Path("slow"), os.O_RDONLY)
	cluster.SetAttrs(t, here.Path("slow"), "retain.records=1", "retain.idle-reader=2s")

	idle, active := open(t, there.Path("idle"), os.O_RDONLY), open(t, there.Path("idle"), os.O_RDONLY)
	_, err := io.ReadFull(idle, make([]byte, 512))
	cluster.Must(t, err)
	equal(t, readRest(t, active), text)
	cluster.SetAttrs(t, here.Path("idle"), "retain.records=1", "retain.idle-reader=2s")

	// The other logs were set up first, so their idle time has also passed once this one is trimmed.
	slowOffset := 0
	cluster.Eventually(t, func() error {
		n, err := slow.Read(make([]byte, 1))
		cluster.Must(t, err)
		slowOffset += n
		return trimmedPast(t, here.Path("idle"), 30)()
	})
	// Trimmed records can be read until the replicas have deleted their segments, which comes a moment later.
	cluster.Eventually(t, func() error {
		rest, err := io.ReadAll(io.NewSectionReader(idle, 512, int64(len(text))))
		equal(t, string(rest), text[512:512+len(rest)])
		if err == nil {
			equal(t, len(rest), len(text)-512)
			return errors.New("the idle reader still gets every record")
		}
		gives(t, err, syscall.ERANGE)
		return nil
	})
	cluster.Must(t, echo(here.Path("idle"), "more\n"))
	equal(t, readRest(t, active), "more\n")

	equal(t, readRest(t, slow), text[slowOffset:])
	equal(t, readRest(t, patient), text)
	equal(t, read(t, there.Path("pointer@pointer=p")), text)
}
