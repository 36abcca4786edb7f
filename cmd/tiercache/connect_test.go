package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// selfSigned writes one PEM file that serves as authority, certificate and key for the loopback address.
func selfSigned() string {
	public, private, err := ed25519.GenerateKey(nil)
	Expect(err).NotTo(HaveOccurred())
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "spec"
	data := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Must(x509.CreateCertificate(rand.Reader, template, template, public, private))})
	data = append(data, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(private))})...)
	file := filepath.Join(GinkgoT().TempDir(), "spec.pem")
	Expect(os.WriteFile(file, data, 0o600)).To(Succeed())
	return file
}

func freePort() string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// startTLS starts a server that also listens for TLS, and asks there for a client certificate.
func startTLS(file string, args ...string) (server *testenv.Server, port string) {
	port = freePort()
	server = Must(testenv.StartRedis(append(args, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file)...))
	DeferCleanup(server.Stop)
	return server, port
}

var _ = Describe("connecting", func() {
	const secret = "hunter2"
	keepsSecret := HaveField("Err", Not(ContainSubstring(secret)))

	Context("to one server", func() {
		w := on(testenv.Standalone)

		It("has no default address, and prefers flags to the environment", func() {
			w.players()
			url, prefix := w.url, w.prefix
			w.url, w.prefix = "", "other"
			Expect(w.run("clear", "player")).To(failsWith(exitUsage, "--redis", "TIERCACHE_REDIS"))
			w.url = "not a URL"
			Expect(w.run("clear", "player", "--redis= "+strings.ToUpper(url)+"/\r\n", "--prefix", prefix)).To(prints("cleared player"))
			w.url, w.prefix = url, ""
			Expect(w.run("clear", "player")).To(failsWith(exitUsage, `prefix "tier"`))
		})

		DescribeTable("explains a malformed URL without showing its password", func(url, phrase string) {
			url = strings.NewReplacer("ADDR", w.redis.Addrs[0], "SECRET", secret).Replace(url)
			Expect(w.run("doctor", "--redis", url)).To(And(failsWith(exitUsage, phrase), keepsSecret))
			w.url = url
			Expect(w.run("doctor", "--json")).To(And(failsWith(exitUsage, phrase, `"exit_code":2`), keepsSecret))
		},
			Entry(nil, "user:SECRET@ADDR", "must begin with redis://"),
			Entry(nil, `"redis://:SECRET@ADDR"`, "no quotes"),
			Entry(nil, "redis://:SECRET/x@ADDR", "percent-encode"),
			Entry(nil, "redis://:SECRET%zz@ADDR", "percent-encode"),
			Entry(nil, "redis://ADDR/SECRET@ADDR", "percent-encode"),
			Entry(nil, "redis://ADDR#SECRET@ADDR", "percent-encode"),
			Entry(nil, "redis://ADDR?SECRET@ADDR", "percent-encode"),
			Entry(nil, "redis://ADDR,password=SECRET", "malformed"),
			Entry(nil, "redis://ADDR/0&password=SECRET", "database number"),
			Entry(nil, "redis://ADDR?master_name=main&password=a&SECRET", "option 3"),
			Entry(nil, "redis://ADDR?master_name=main&password=SECRET%", "percent-encode"),
			Entry(nil, "redis://ADDR?master_name=main&replica_only=true", "a master"),
			Entry(nil, "redis://:SECRET@ADDR/3?addr=ADDR", "only database 0"),
			Entry(nil, "unix://:SECRET@", "no socket"),
		)

		It("refuses a URL with no host, which go-redis would take for this machine", func() {
			_, port, _ := net.SplitHostPort(w.redis.Addrs[0])
			Expect(w.run("doctor", "--redis", "redis://:"+port)).To(failsWith(exitUsage, "names no host"))
		})

		DescribeTable("does not show a URL that is in the wrong place", func(line string) {
			w.players()
			line = strings.ReplaceAll(line, "URL", "redis://:"+secret+"@"+w.redis.Addrs[0])
			Expect(w.run(strings.Fields(line)...)).To(And(failsWith(exitUsage), keepsSecret))
		},
			Entry(nil, "URL doctor"), Entry(nil, "clear URL"), Entry(nil, "doctor -redis=URL"), Entry(nil, "doctor --timeout URL"),
			Entry(nil, "doctor --prefix URL"), Entry(nil, "delete --tag URL"), Entry(nil, "delete player URL"),
		)

		DescribeTable("explains bad usage", func(line, phrase string) {
			Expect(w.run(strings.Fields(line)...)).To(failsWith(exitUsage, phrase))
		},
			Entry(nil, "inspect player", "inspect CACHE KEY"),
			Entry(nil, "delete", "nothing to delete"),
			Entry(nil, "delete player --tag a", "every cache"),
			Entry(nil, "delete player -7", "after --"),
			Entry(nil, "docter", "doctor"),
			Entry(nil, "doctor --prefix tier:", "no ':'"),
			Entry(nil, "doctor --timeout 0s", "above zero"),
			Entry(nil, "doctor --cacert ca.pem", "rediss://"),
		)

		It("keeps the environment's URL out of --help", func() {
			w.url = "redis://:" + secret + "@" + w.redis.Addrs[0]
			Expect(w.run("--help")).To(And(HaveField("Code", 0), HaveField("Out", And(ContainSubstring("Exit codes"), Not(ContainSubstring(secret))))))
		})
	})

	It("logs in with a password, and does not show a wrong one", func() {
		const password = "p@ss/#%:? word"
		w := ownWorld("--requirepass", password)
		with := func(password string) string {
			return (&url.URL{Scheme: "redis", User: url.UserPassword("", password), Host: w.redis.Addrs[0], Path: "/3"}).String()
		}
		Expect(w.run("doctor")).To(failsWith(exitUnavailable, "NOAUTH", "check the user and password"))
		Expect(w.run("doctor", "--redis", with(secret))).To(And(failsWith(exitUnavailable, "WRONGPASS"), keepsSecret))
		Expect(w.run("doctor", "--redis", with(password))).To(And(HaveField("Code", 0), HaveField("Out", Not(ContainSubstring("p@ss")))))
	})

	It("does not show a password that the server quotes back", func() {
		w := ownWorld("--rename-command", "HELLO", "hi", "--rename-command", "AUTH", "login")
		Expect(w.doctor(0)).To(says("version", "ok", ""))
		Expect(w.run("doctor", "--redis", "redis://:"+secret+"@"+w.redis.Addrs[0])).To(And(failsWith(exitUnavailable, "unknown command"), keepsSecret))
	})

	It("gives up on a server that hangs or is gone", func() {
		w := ownWorld()
		Expect(w.redis.Masters()[0].Pause()).To(Succeed())
		Expect(w.run("clear", "player", "--timeout", "200ms")).To(failsWith(exitUnavailable, "raise --timeout"))
		w.redis.Masters()[0].Kill()
		Expect(w.run("clear", "player")).To(failsWith(exitUnavailable, "connection refused"))
	})

	DescribeTable("speaks TLS, with a private authority and a client certificate", func(kind testenv.Kind) {
		file := selfSigned()
		w := &world{prefix: "tier"}
		options := &redis.UniversalOptions{TLSConfig: &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{Must(tls.LoadX509KeyPair(file, file))}}}
		options.TLSConfig.RootCAs.AppendCertsFromPEM(Must(os.ReadFile(file)))
		var port, query string
		switch kind {
		case testenv.Standalone:
			_, port = startTLS(file)
		case testenv.Sentinel:
			_, master := startTLS(file)
			_, port = startTLS(file, "--sentinel", "monitor", "main", "127.0.0.1", master, "1", "--tls-replication", "yes", "--sentinel")
			options.MasterName, query = "main", "?master_name=main"
		case testenv.Cluster:
			var node *testenv.Server
			node, port = startTLS(file, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", freePort(), "--cluster-announce-ip", "127.0.0.1")
			Expect(node.Client.ClusterAddSlotsRange(ctx, 0, 16383).Err()).To(Succeed())
			Eventually(func() string { return node.Client.ClusterInfo(ctx).Val() }).Should(ContainSubstring("cluster_state:ok"))
			options.IsClusterMode = true
		}
		options.Addrs, w.url = []string{"127.0.0.1:" + port}, "rediss://127.0.0.1:"+port+query
		client := redis.NewUniversalClient(options)
		DeferCleanup(client.Close)
		players := cacheOf[int64](w, w.open(client), "player")
		fill(players, 7)
		w.gold.Store(50)

		Expect(w.run("delete", "player", "7", "--cert", file)).To(failsWith(exitUnavailable, "--cacert"))
		Expect(w.run("delete", "player", "7", "--cacert", file, "--cert", file)).To(prints("deleted 1 key of player"))
		Eventually(gold(players, 7)).Should(BeEquivalentTo(50))
	},
		Entry(nil, testenv.Standalone), Entry(nil, testenv.Sentinel), Entry(nil, testenv.Cluster),
	)
})
