// Stock go-amqp, with its defaults, against `jmserv --ephemeral`.
package clients

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
)

// A broker for one test, with helpers that fail the test on any error.
type broker struct {
	*testing.T
	ctx context.Context
	url string
}

func start(t *testing.T) broker {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	b := broker{T: t, ctx: ctx}
	folder := t.TempDir()
	ready := filepath.Join(folder, "ready.json")
	jmserv := exec.CommandContext(ctx, filepath.Join(os.Getenv("WAYPOST_BIN"), "jmserv"),
		"--ephemeral", "--ready-file", ready)
	jmserv.Env = []string{"TMPDIR=" + folder}
	jmserv.Stderr = os.Stderr
	stdout, err := jmserv.StdoutPipe()
	b.must(err)
	b.must(jmserv.Start())
	t.Cleanup(func() {
		cancel()
		_ = jmserv.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	b.must(err)
	text, err := os.ReadFile(ready)
	b.must(err)
	var addresses struct{ Amqp string }
	b.must(json.Unmarshal(text, &addresses))
	b.url = addresses.Amqp
	return b
}

func (b broker) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b broker) connect(options *amqp.ConnOptions) (*amqp.Conn, *amqp.Session) {
	b.Helper()
	connection, err := amqp.Dial(b.ctx, b.url, options)
	b.must(err)
	session, err := connection.NewSession(b.ctx, nil)
	b.must(err)
	return connection, session
}

func (b broker) send(session *amqp.Session, address string, options *amqp.SenderOptions, messages ...*amqp.Message) {
	b.Helper()
	sender, err := session.NewSender(b.ctx, address, options)
	b.must(err)
	for _, message := range messages {
		b.must(sender.Send(b.ctx, message, nil))
	}
	b.must(sender.Close(b.ctx))
}

func (b broker) receiver(session *amqp.Session, address string, options *amqp.ReceiverOptions) *amqp.Receiver {
	b.Helper()
	receiver, err := session.NewReceiver(b.ctx, address, options)
	b.must(err)
	return receiver
}

func (b broker) expect(receiver *amqp.Receiver, bodies ...string) {
	b.Helper()
	for _, body := range bodies {
		message, err := receiver.Receive(b.ctx, nil)
		b.must(err)
		if got := string(message.GetData()); got != body {
			b.Fatalf("got %.40q, want %.40q", got, body)
		}
		b.must(receiver.AcceptMessage(b.ctx, message))
	}
}

func text(body string) *amqp.Message {
	return amqp.NewMessage([]byte(body))
}

func TestMessagesArriveInOrderWithoutSaslAndWithIt(t *testing.T) {
	b := start(t)
	large := strings.Repeat("x", 300_000)
	_, bare := b.connect(nil)
	b.send(bare, "orders", nil, text("1"), text(large), text("3"))
	_, sasl := b.connect(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	b.expect(b.receiver(sasl, "orders", nil), "1", large, "3")
}

func TestEverySettleModeIsEchoedAndHonoured(t *testing.T) {
	b := start(t)
	_, session := b.connect(nil)
	for _, sending := range []amqp.SenderSettleMode{
		amqp.SenderSettleModeUnsettled, amqp.SenderSettleModeSettled, amqp.SenderSettleModeMixed,
	} {
		for _, receiving := range []amqp.ReceiverSettleMode{amqp.ReceiverSettleModeFirst, amqp.ReceiverSettleModeSecond} {
			body := sending.Ptr().String() + " " + receiving.Ptr().String()
			b.send(session, "modes", &amqp.SenderOptions{SettlementMode: sending.Ptr()}, text(body))
			receiver := b.receiver(session, "modes",
				&amqp.ReceiverOptions{RequestedSenderSettleMode: sending.Ptr(), SettlementMode: receiving.Ptr()})
			b.expect(receiver, body)
			b.must(receiver.Close(b.ctx))
		}
	}
}

func TestSelectorUnderItsOwnKey(t *testing.T) {
	b := start(t)
	_, session := b.connect(nil)
	image := text("image")
	image.ApplicationProperties = map[string]any{"size": uint16(7)}
	b.send(session, "media", nil, text("video"), image)
	filters := []amqp.LinkFilter{amqp.NewSelectorFilter("size = 7")}
	b.expect(b.receiver(session, "media", &amqp.ReceiverOptions{Filters: filters}), "image")

	filters = []amqp.LinkFilter{amqp.NewSelectorFilter("size = = 7")}
	_, err := session.NewReceiver(b.ctx, "media", &amqp.ReceiverOptions{Filters: filters})
	if err == nil || !strings.Contains(err.Error(), "selector") {
		t.Fatalf("an invalid selector gave %v", err)
	}
}

func TestHeaderWithoutPriorityMeansTheLowest(t *testing.T) {
	b := start(t)
	_, session := b.connect(nil)
	durable := text("priority 0")
	durable.Header = &amqp.MessageHeader{Durable: true}
	b.send(session, "ranked", nil, durable, text("priority 4"))
	b.expect(b.receiver(session, "ranked", nil), "priority 4", "priority 0")
}

func TestDurableSubscriptionOutlivesItsConnectionButNotItsLinksClose(t *testing.T) {
	b := start(t)
	_, publisher := b.connect(nil)
	subscribe := func() (*amqp.Conn, *amqp.Receiver) {
		connection, session := b.connect(&amqp.ConnOptions{ContainerID: "reader"})
		return connection, b.receiver(session, "topic://headlines", &amqp.ReceiverOptions{
			Name:               "news",
			SourceDurability:   amqp.DurabilityUnsettledState,
			SourceExpiryPolicy: amqp.ExpiryPolicyNever,
		})
	}
	connection, _ := subscribe()
	b.must(connection.Close())
	b.send(publisher, "headlines", nil, text("while away"))
	connection, receiver := subscribe()
	b.expect(receiver, "while away")
	b.must(receiver.Close(b.ctx))
	b.must(connection.Close())

	b.send(publisher, "headlines", nil, text("unheard"))
	_, receiver = subscribe()
	b.send(publisher, "headlines", nil, text("fresh"))
	b.expect(receiver, "fresh")
}

func TestDynamicReceiverGetsReplies(t *testing.T) {
	b := start(t)
	_, requester := b.connect(nil)
	replies := b.receiver(requester, "", &amqp.ReceiverOptions{DynamicAddress: true})
	_, responder := b.connect(nil)
	b.send(responder, replies.Address(), nil, text("pong"))
	b.expect(replies, "pong")
}
