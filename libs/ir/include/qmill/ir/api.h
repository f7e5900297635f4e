#ifndef QMILL_IR_API_H_
#define QMILL_IR_API_H_

// Marks what a library exports. All else in it is hidden.
#define QMILL_API __attribute__((visibility("default")))

#endif  // QMILL_IR_API_H_
