package tlsconn

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/certs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (client, server *Conn) {
	dir := t.TempDir()
	check(t, certs.Issue(dir, certs.Node, "n1"))
	identity, err := certs.Load(dir, "n1")
	check(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	var accepting errgroup.Group
	accepting.Go(func() error {
		plain, err := listener.Accept()
		if err != nil {
			return err
		}
		server = Server(plain, identity.ServerConfig())
		return server.HandshakeContext(t.Context())
	})
	client, err = Dial(t.Context(), listener.Addr().String(), identity.ClientConfig())
	check(t, err)
	check(t, accepting.Wait())
	t.Cleanup(func() { check(t, errors.Join(client.Close(), server.Close())) })
	return client, server
}

func TestTryWriteNeitherWaitsNorLosesBytesWhenThePeerDoesNotRead(t *testing.T) {
	client, server := pair(t)
	var want []byte
	random, piece := rand.NewChaCha8([32]byte{}), make([]byte, 30_000)
	for sent := true; sent; want = append(want, piece...) {
		if len(want) > 256<<20 {
			t.Fatal("the socket never filled")
		}
		_, _ = random.Read(piece)
		var err error
		sent, err = client.TryWrite(piece)
		check(t, err)
	}
	var flushing errgroup.Group
	flushing.Go(func() error {
		_, err := client.Write(nil)
		return err
	})
	got := make([]byte, len(want))
	_, err := io.ReadFull(server, got)
	check(t, errors.Join(err, flushing.Wait()))
	if !bytes.Equal(got, want) {
		t.Fatal("the bytes differ")
	}
}
