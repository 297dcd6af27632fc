package api

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// dialPlain is a client made of generated code alone, with gRPC's smallest windows.
func dialPlain(t testing.TB, n *cluster.Node) pb.TlogfsClient {
	conn := get(grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return socket.Dial(ctx, n.Socket()) })))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTlogfsClient(conn)
}

func TestCertificatesActAsUsers(t *testing.T) {
	ctx := t.Context()
	c, _ := oneNode(t)
	operator := dialAll(t, c)
	numeric := dial(t, configFor(t, c, "4242"))
	get(operator.Path("shared").Mkdir(ctx, 0o777))(t)
	get(operator.Path("private").Mkdir(ctx, 0o700))(t)
	hidden := get(operator.Path("private/log").Create(ctx, 0o666))(t)
	appendTo(t, operator.Path("public"), "for all to read")

	appendTo(t, numeric.Path("shared/mine"), "x")
	wantEqual(t, readAll(t, operator.Path("shared/mine"), client.View{})[0].UID, 4242)
	wantEqual(t, textOf(readAll(t, numeric.Path("public"), client.View{})), "for all to read")
	_, err := numeric.Path("public").OpenWriter(ctx, client.WriterOptions{})
	wantError(t, err, errcode.Denied)
	wantError(t, numeric.Path("public").CloseLog(ctx), errcode.NotPermitted)
	wantError(t, numeric.Path("public").Remove(ctx), errcode.Denied)
	wantError(t, numeric.DrainNode(ctx, "n1"), errcode.NotPermitted)
	for _, local := range []bool{false, true} {
		_, err = numeric.ID(hidden.Id).Read(ctx, client.View{Local: local})
		wantError(t, err, errcode.Denied)
	}

	appendTo(t, dial(t, configFor(t, c, "daemon")).Path("shared/named"), "x")
	wantEqual(t, get(operator.Path("shared/named").Stat(ctx))(t).Uid, 1)
	_, err = client.Dial(ctx, configFor(t, c, "no-such-user"))
	wantError(t, err, errcode.Denied)
	wantText(t, err.Error(), "no-such-user", "neither a user")

	foreign := configFor(t, c, "4242")
	foreign.Certs = t.TempDir()
	must(t, certs.Issue(foreign.Certs, certs.Client, foreign.Name))
	_, err = client.Dial(ctx, foreign)
	wantText(t, err.Error(), "signed by another CA")
}

func TestSocketAtALongPath(t *testing.T) {
	c := cluster.ForTest(t, cluster.Config{Configure: func(n *cluster.Node) { n.Data = filepath.Join(n.Dir, strings.Repeat("long ", 30)) }})
	node := c.Nodes[0]
	wantEqual(t, get(os.Stat(node.Socket()))(t).Mode(), os.ModeSocket|0o600)
	node.Kill()
	must(t, node.Start())
	// The CLI finds the socket through the mount table, even if its path has spaces.
	got := execute(t, c.Group().Command(get(cluster.Binary())(t), "append", node.Path("log"), "found"), "")
	wantEqual(t, got, outcome{})
	wantEqual(t, shell{t, node}.ok("cat", "log"), "found\n")
	must(t, node.Stop())
	_, err := os.Stat(node.Socket())
	wantError(t, err, os.ErrNotExist)
}

func TestSocketRefusesOtherUsers(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root")
	}
	c, node := oneNode(t)
	line := []string{"--reuid", "4242", "--regid", "4242", "--clear-groups", get(cluster.Binary())(t), "ls", "--socket", node.Socket()}
	wantEqual(t, execute(t, c.Group().Command("setpriv", line...), ""),
		outcome{stderr: "tlogfs: cannot reach " + node.Socket() + ": connect: permission denied\n", code: 4})
}

func TestPlainGRPC(t *testing.T) {
	ctx := t.Context()
	_, node := oneNode(t)
	rpc := dialPlain(t, node)
	get(rpc.Append(ctx, &pb.AppendRequest{Path: "log", Create: true, Texts: []string{"a"}}))(t)

	t.Run("bad requests", func(t *testing.T) {
		for _, bad := range []struct {
			request *pb.AppendRequest
			code    codes.Code
			words   string
		}{
			{&pb.AppendRequest{Path: "missing", Texts: []string{"a"}}, codes.NotFound, "missing"},
			{&pb.AppendRequest{Path: "log"}, codes.InvalidArgument, "no records"},
			{&pb.AppendRequest{Path: "../log"}, codes.InvalidArgument, "out of the tree"},
			{&pb.AppendRequest{Path: "log", Texts: []string{"a"}, Records: [][]byte{{1}}}, codes.InvalidArgument, "only one"},
			{&pb.AppendRequest{Path: "log", Texts: []string{"a"}, IfNext: new(uint64)}, codes.Aborted, "next record is 1"},
			{&pb.AppendRequest{Path: "log", Runs: []*pb.Run{{Count: 1, Sizes: []byte{9}, Data: []byte("a")}}}, codes.InvalidArgument, "sizes"},
			{&pb.AppendRequest{Path: "log", Records: [][]byte{make([]byte, pb.MaxRecordBytes+1)}}, codes.ResourceExhausted, "1044480"},
			{&pb.AppendRequest{Path: "log", Texts: make([]string, 1_000_000)}, codes.ResourceExhausted, "65536 entries"},
			{&pb.AppendRequest{Path: "log", Records: [][]byte{make([]byte, pb.MaxMessageBytes)}}, codes.ResourceExhausted, "larger than max"},
		} {
			_, err := rpc.Append(ctx, bad.request)
			wantText(t, status.Convert(err).Message(), bad.words)
			wantEqual(t, status.Code(err), bad.code)
		}
		wantEqual(t, get(rpc.Stat(ctx, &pb.StatRequest{Path: "log"}))(t).Next, 1)
	})

	t.Run("a batch that is sent again is appended once, even after the log has closed", func(t *testing.T) {
		request := &pb.AppendRequest{Path: "once", Create: true, Texts: []string{"a", "b"}, Producer: &pb.Producer{Id: 7, Sequence: 1}}
		get(rpc.Append(ctx, request))(t)
		get(rpc.Close(ctx, &pb.FileRequest{Path: "once"}))(t)
		request.Producer.Retry = true
		wantEqual(t, get(rpc.Append(ctx, request))(t).Next, 2)
		request.Producer.Sequence = 2
		_, err := rpc.Append(ctx, request)
		wantEqual(t, status.Code(err), codes.FailedPrecondition)
	})

	t.Run("a stream with no producer keeps its order", func(t *testing.T) {
		stream := get(rpc.Produce(ctx))(t)
		for i := range 50 {
			must(t, stream.Send(&pb.AppendRequest{Path: "ordered", Create: true, Texts: []string{numbered(i, i+1)}}))
		}
		must(t, stream.CloseSend())
		for i := range uint64(50) {
			wantEqual(t, get(stream.Recv())(t).GetFirst(), i)
		}
		_, err := stream.Recv()
		wantError(t, err, io.EOF)
		wantEqual(t, shell{t, node}.ok("cat", "ordered"), numbered(0, 50))
	})

	t.Run("the largest batches are read within gRPC's default limit", func(t *testing.T) {
		record := make([]byte, pb.MaxBatchBytes/4096-3)
		for range 3 {
			get(rpc.Append(ctx, &pb.AppendRequest{Path: "full", Create: true, Records: slices.Repeat([][]byte{record}, 4096)}))(t)
		}
		for _, packed := range []bool{false, true} {
			stream := get(rpc.Read(ctx, &pb.ReadRequest{Path: "full", Packed: packed}))(t)
			size := 0
			for next := uint64(0); next < 3*4096; {
				response := get(stream.Recv())(t)
				for _, run := range response.Runs {
					size += len(run.Data)
				}
				for _, r := range response.Records {
					size += len(r.GetText())
				}
				next = response.Next
			}
			wantEqual(t, size, 3*4096*len(record))
		}
	})

	t.Run("readers that never read hold little, and hold up nobody", func(t *testing.T) {
		const readers, logBytes = 20, 64 << 20
		log := dialSocket(t, node).Path("big")
		w := openWriter(t, log)
		for range logBytes >> 16 {
			must(t, w.Send(ctx, make([]byte, 1<<16)))
		}
		must(t, w.Flush(ctx))
		before := get(node.Usage())(t)
		for range readers {
			get(get(rpc.Read(ctx, &pb.ReadRequest{Path: "big", Packed: true}))(t).Recv())(t)
		}
		wantEqual(t, len(textOf(readAll(t, log, client.View{}))), logBytes)
		get(w.Append(ctx, []byte("more")))(t)
		if grown := get(node.Usage())(t).RSSBytes - before.RSSBytes; grown > readers*logBytes/8 {
			t.Fatalf("the node has grown by %d MiB", grown>>20)
		}
	})

	t.Run("calls past the limit are refused, until others end", func(t *testing.T) {
		crowd, leave := context.WithTimeout(ctx, time.Minute)
		defer leave()
		var err error
		for calls := 0; err == nil && calls < 5000; calls++ {
			_, err = get(rpc.Read(crowd, &pb.ReadRequest{Path: "log", Start: &pb.ReadRequest_End{End: true}, Follow: true}))(t).Recv()
		}
		wantEqual(t, status.Code(err), codes.ResourceExhausted)
		get(rpc.Append(ctx, &pb.AppendRequest{Path: "other", Create: true, Texts: []string{"another log has room\n"}}))(t)
		leave()
		cluster.Eventually(t, func() error { _, err := rpc.Stat(ctx, &pb.StatRequest{}); return err })
	})
}

func TestVanishedWriterLetsGo(t *testing.T) {
	_, node := oneNode(t)
	sh := shell{t, node}
	writer := node.Command("append", "--lock", "log")
	get(io.WriteString(get(writer.StdinPipe())(t), "line\n"))(t)
	must(t, writer.Start())
	cluster.Eventually(t, cluster.AttrIs(node.Path("log"), "next", "1"))
	wantText(t, sh.fails(5, "rm", "log"), "open for writing")
	must(t, writer.Process.Kill())
	if writer.Wait() == nil {
		t.Fatal("the writer ended by itself")
	}
	sh.ok("append", "--lock", "log", "next")
	cluster.Eventually(t, func() error { _, err := node.CLI("rm", "log"); return err })
}
