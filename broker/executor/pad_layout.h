/* Chooses the inputs that are padded: those of the config's `pad`, or else a transformer's. */
#pragma once

#include "broker/backends/batch_layout.h"
#include "broker/config/config.h"

/* Checks the config's `pad` against the signature, and puts it into the layout. */
imux_status pad_layout_configure(struct batch_layout *layout, const struct model_config *config,
                                 const imux_signature *signature, imux_error *error);

/* Pads the attention mask, and the inputs of its length, with zeros. False if there is no such mask. */
bool pad_layout_follow_mask(struct batch_layout *layout, const imux_signature *signature);
