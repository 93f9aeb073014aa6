#include "broker/engine/control_request.h"

#include <stdlib.h>

bool control_request_reply(const struct control_request *request, const struct wire_control_reply *reply,
                           int file)
{
    return packet_send(request->reply_socket, reply, sizeof *reply, (struct packet_files){{file, -1}, false});
}

void control_request_destroy(struct control_request *request, struct engine *engine)
{
    packet_close_files(&(struct packet_files){{request->reply_socket, request->file}, false});
    engine_lock(engine);
    request->client->lifetime.control_requests--;
    engine_unlock(engine);
    free(request);
}
