package stores

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
)

// Fault is what a [Proxy] does to a request.
type Fault int

// The faults. A stall lasts until the client gives up or the proxy stops.
const (
	Pass        Fault = iota
	Unavailable       // answer 503
	Stall             // never answer
	StallBody         // send the beginning of the answer and no more
	CutBody           // send the beginning of the answer and hang up
	FlipBit           // change one bit of the request's body

	NotImplemented // answer 501
	Conflict       // answer 409, as Amazon does to one of two conditional writes at once
	InGlacier      // answer 403, as Amazon does for an object that must be restored first
)

// refusals are the answers to the faults that do not reach the server.
var refusals = map[Fault]struct {
	status int
	code   string
}{
	Unavailable:    {http.StatusServiceUnavailable, "SlowDown"},
	NotImplemented: {http.StatusNotImplemented, "NotImplemented"},
	Conflict:       {http.StatusConflict, "ConditionalRequestConflict"},
	InGlacier:      {http.StatusForbidden, "InvalidObjectState"},
}

// Proxy stands between clients and a [MinIO], to inject faults and count bytes.
type Proxy struct {
	server    *httptest.Server
	forward   *httputil.ReverseProxy
	transport *http.Transport
	stopped   chan struct{}

	choose            atomic.Pointer[func(*http.Request) Fault]
	requests, fetched atomic.Int64
}

// StartProxy starts a proxy that passes every request.
func (m *MinIO) StartProxy() *Proxy { return m.startProxy(httptest.NewServer) }

// StartTLSProxy is StartProxy for HTTPS. Clients must trust [Proxy.CertificatePEM].
func (m *MinIO) StartTLSProxy() *Proxy {
	return m.startProxy(func(handler http.Handler) *httptest.Server {
		server := httptest.NewUnstartedServer(handler)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		return server
	})
}

// CertificatePEM returns the self-signed certificate of a proxy that speaks HTTPS.
func (p *Proxy) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
}

func (m *MinIO) startProxy(listen func(http.Handler) *httptest.Server) *Proxy {
	p := &Proxy{stopped: make(chan struct{}), transport: &http.Transport{MaxIdleConnsPerHost: 16, DisableCompression: true}}
	p.forward = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: m.Client.EndpointURL().Host})
			// The Host header must not change, because the request's signature covers it.
			r.Out.Host = r.In.Host
		},
		Transport: p.transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	p.Inject(Pass)
	p.server = listen(http.HandlerFunc(p.serve))
	return p
}

// Stop ends the stalls and closes the proxy.
func (p *Proxy) Stop() {
	close(p.stopped)
	p.server.Close()
	p.transport.CloseIdleConnections()
}

// URL is like [MinIO.URL], but leads through the proxy.
func (p *Proxy) URL(prefix string) string { return s3URL(p.server.URL, prefix) }

// Inject makes every later request meet the fault.
func (p *Proxy) Inject(fault Fault) { p.InjectFunc(func(*http.Request) Fault { return fault }) }

// InjectFunc lets choose pick each later request's fault. It is called
// concurrently, and may block to hold a request back.
func (p *Proxy) InjectFunc(choose func(*http.Request) Fault) { p.choose.Store(&choose) }

// Requests counts the requests so far.
func (p *Proxy) Requests() int64 { return p.requests.Load() }

// FetchedBytes counts the bytes in the bodies of the answers so far.
func (p *Proxy) FetchedBytes() int64 { return p.fetched.Load() }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.requests.Add(1)
	fault := (*p.choose.Load())(r)
	if refusal, refused := refusals[fault]; refused {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(refusal.status)
		_, _ = io.WriteString(w, "<Error><Code>"+refusal.code+"</Code><Message>injected</Message></Error>")
		return
	}
	switch fault {
	case Stall:
		// The server notices that a client has disconnected only after the body has been read.
		_, _ = io.Copy(io.Discard, r.Body)
		p.stall(r)
		panic(http.ErrAbortHandler)
	case FlipBit:
		r.Body = &flipped{ReadCloser: r.Body}
	}
	p.forward.ServeHTTP(&answer{w, p, r, fault}, r)
}

func (p *Proxy) stall(r *http.Request) {
	select {
	case <-r.Context().Done():
	case <-p.stopped:
	}
}

type answer struct {
	http.ResponseWriter
	proxy   *Proxy
	request *http.Request
	fault   Fault
}

func (a *answer) Write(data []byte) (int, error) {
	if a.fault != StallBody && a.fault != CutBody {
		a.proxy.fetched.Add(int64(len(data)))
		return a.ResponseWriter.Write(data)
	}
	n, _ := a.ResponseWriter.Write(data[:len(data)/2])
	a.proxy.fetched.Add(int64(n))
	_ = http.NewResponseController(a.ResponseWriter).Flush()
	if a.fault == StallBody {
		a.proxy.stall(a.request)
	}
	// This error makes the reverse proxy close the connection.
	return n, io.ErrClosedPipe
}

type flipped struct {
	io.ReadCloser
	done bool
}

func (f *flipped) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if n > 0 && !f.done {
		p[0], f.done = p[0]^1, true
	}
	return n, err
}
