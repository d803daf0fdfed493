// A report as plain text, 80 columns wide. Text wraps and wide tables split, so nothing is truncated.
#include <math.h>
#include <string.h>

#include "report/format.h"

static constexpr size_t TERMINAL_WIDTH = 80;
static constexpr size_t COLUMN_GAP = 2;
static constexpr size_t MAX_BOX_COUNT = TERMINAL_WIDTH / COLUMN_GAP;
static constexpr size_t MAX_KEY_COUNT = 10;
static constexpr size_t KEY_WIDTH = 34; // of all key columns together
static constexpr size_t CELL_WIDTH = TERMINAL_WIDTH - KEY_WIDTH - 12;
static constexpr size_t MIN_TITLE_WIDTH = 8;
static constexpr size_t MIN_BAR_WIDTH = 2;
static constexpr size_t SHORT_BAR_WIDTH = 8;
static constexpr size_t MAX_BAR_WIDTH = 24;
static constexpr size_t MAX_ADJACENT_PASSAGES = 3;

typedef struct {
    const char *text;
    size_t width;
    bool is_right_aligned;
    size_t bar_width;
    double bar;
} text_box;

// Padding is deferred until text follows it, so that no line has trailing spaces.
static void print_padded_text(FILE *out, size_t *pending_space_count, const char *text, size_t length) {
    for (; length && *pending_space_count; --*pending_space_count)
        fputc(' ', out);
    for (size_t i = 0; i < length; i++)
        fputc(text[i] == '\t' ? ' ' : text[i], out);
}

static void print_bar(FILE *out, size_t *pending_space_count, double bar, size_t width) {
    static const char *const blocks[] = {"▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    size_t eighth_count = max_size((size_t)lround(bar * (double)width * 8), bar > 0);
    ++*pending_space_count;
    for (; eighth_count; eighth_count -= min_size(eighth_count, 8), width--)
        print_padded_text(out, pending_space_count, blocks[min_size(eighth_count, 8) - 1], strlen("█"));
    *pending_space_count += width;
}

// Prints boxes side by side, on as many lines as the longest text needs. Consumes their text.
static void print_boxes(FILE *out, text_box *boxes, size_t count) {
    for (bool has_more_lines = true; has_more_lines; fputc('\n', out)) {
        has_more_lines = false;
        size_t pending_space_count = 0;
        for (text_box *box = boxes; box < boxes + count; box++) {
            const text_line line = take_line(&box->text, box->width);
            const size_t padding = box->width - min_size(line.columns, box->width);
            pending_space_count += box->is_right_aligned ? padding : 0;
            print_padded_text(out, &pending_space_count, line.text, line.length);
            pending_space_count += box->is_right_aligned ? 0 : padding;
            if (box->bar_width)
                print_bar(out, &pending_space_count, box->bar, box->bar_width);
            box->bar = 0;
            pending_space_count += COLUMN_GAP;
            has_more_lines |= *box->text != 0;
        }
    }
}

static void print_paragraph(FILE *out, const char *text) {
    print_boxes(out, &(text_box){.text = text, .width = TERMINAL_WIDTH}, 1);
}

static void print_rule(FILE *out, const char *character, size_t width) {
    for (size_t i = 0; i < min_size(width, TERMINAL_WIDTH); i++)
        fputs(character, out);
    fputc('\n', out);
}

// As wide as its cells, and wide enough for its title to take about two lines of whole words.
static text_box measure_column(const report_table *table, size_t column) {
    const char *title = format_column_title(table, column);
    const size_t title_width = measure_text_width(title);
    size_t width = min_size(title_width, max_size(MIN_TITLE_WIDTH, title_width / 2 + 1));
    for (const char *word = title; *word; word += *word != 0) {
        const size_t length = strcspn(word, " :,/");
        word += length;
        width = max_size(width, min_size(length + (*word && *word != ' '), title_width));
    }
    for (size_t row = 0; row < table->row_count; row++)
        width = max_size(width, measure_text_width(format_cell(table, row, column)));
    const report_column *definition = &table->columns[column];
    return (text_box){.width = min_size(max_size(width, 1), definition->is_key ? KEY_WIDTH : CELL_WIDTH),
                      .is_right_aligned = definition->unit != UNIT_TEXT,
                      .bar_width = definition->bar_scale_id ? MIN_BAR_WIDTH : 0};
}

static size_t compute_total_width(const text_box *boxes, size_t count) {
    size_t width = 0;
    for (size_t i = 0; i < count; i++)
        width += (i ? COLUMN_GAP : 0) + boxes[i].width + (boxes[i].bar_width ? boxes[i].bar_width + 1 : 0);
    return width;
}

// Spare width goes to short bars first, then to titles that would wrap, and then to the bars again.
static void distribute_spare_width(text_box *boxes, size_t count) {
    const size_t limits[] = {SHORT_BAR_WIDTH, 0, MAX_BAR_WIDTH};
    for (size_t step = 0; step < COUNT(limits); step++) {
        size_t bar_count = 0;
        for (text_box *box = boxes; box < boxes + count; box++) {
            const size_t missing_width =
                measure_text_width(box->text) - min_size(measure_text_width(box->text), box->width);
            if (!limits[step] && compute_total_width(boxes, count) + missing_width <= TERMINAL_WIDTH)
                box->width += missing_width;
            bar_count += box->bar_width != 0;
        }
        const size_t extra_width =
            (TERMINAL_WIDTH - min_size(compute_total_width(boxes, count), TERMINAL_WIDTH)) /
            max_size(bar_count, 1);
        for (text_box *box = boxes; box < boxes + count && limits[step]; box++)
            box->bar_width = box->bar_width ? min_size(box->bar_width + extra_width, limits[step]) : 0;
    }
}

// Prints some of a table's columns.
static void print_panel(FILE *out, const report_table *table, const size_t *columns, text_box *boxes,
                        size_t count) {
    for (size_t i = 0; i < count; i++)
        boxes[i].text = format_column_title(table, columns[i]);
    distribute_spare_width(boxes, count);
    print_boxes(out, boxes, count);
    for (size_t row = 0; row < table->row_count; row++) {
        if (row == 0 || (table_get_row(table, row)->is_total && !table_get_row(table, row - 1)->is_total))
            print_rule(out, "─", compute_total_width(boxes, count));
        for (size_t i = 0; i < count; i++) {
            boxes[i].text = format_cell(table, row, columns[i]);
            boxes[i].bar = table_get_bar_fraction(table, row, columns[i]);
        }
        print_boxes(out, boxes, count);
    }
}

static void print_table(FILE *out, const report_table *table) {
    size_t columns[MAX_BOX_COUNT], key_count = 0, column = 0;
    text_box boxes[MAX_BOX_COUNT] = {};
    for (; key_count < MAX_KEY_COUNT && column < table->column_count && table->columns[column].is_key;
         column++) {
        columns[key_count] = column;
        boxes[key_count] = measure_column(table, column);
        key_count += !table->columns[column].is_detail;
    }
    while (compute_total_width(boxes, key_count) > KEY_WIDTH) {
        text_box *widest = boxes;
        for (size_t i = 1; i < key_count; i++)
            widest = boxes[i].width > widest->width ? &boxes[i] : widest;
        widest->width--;
    }
    if (table->title)
        print_paragraph(out, table->title);
    size_t count = key_count;
    for (; column < table->column_count; column++) {
        if (table->columns[column].is_detail)
            continue;
        boxes[count] = measure_column(table, column);
        if (compute_total_width(boxes, count + 1) > TERMINAL_WIDTH) {
            print_panel(out, table, columns, boxes, count);
            fputc('\n', out);
            boxes[key_count] = boxes[count];
            count = key_count;
        }
        columns[count++] = column;
    }
    print_panel(out, table, columns, boxes, count);
}

// print_facts and print_passages print consecutive items, and return the last.
static const report_item *print_facts(FILE *out, const report_item *item) {
    size_t width = 1;
    for (const report_item *fact = item; fact && fact->kind == ITEM_FACT; fact = fact->next)
        width = max_size(width, min_size(measure_text_width(fact->name), CELL_WIDTH));
    for (;; item = item->next) {
        text_box pair[] = {{.text = item->name, .width = width},
                           {.text = item->text, .width = TERMINAL_WIDTH - COLUMN_GAP - width}};
        print_boxes(out, pair, 2);
        if (!item->next || item->next->kind != ITEM_FACT)
            return item;
    }
}

static const report_item *print_passages(report *page, FILE *out, const report_item *item) {
    const report_item *passages[MAX_ADJACENT_PASSAGES] = {item};
    size_t count = 1;
    while (count < MAX_ADJACENT_PASSAGES && item->next && item->next->kind == ITEM_PASSAGE)
        passages[count++] = item = item->next;
    text_box boxes[MAX_ADJACENT_PASSAGES];
    for (size_t i = 0; i < count; i++)
        boxes[i] = (text_box){.text = passages[i]->name,
                              .width = (TERMINAL_WIDTH + COLUMN_GAP) / count - COLUMN_GAP};
    print_boxes(out, boxes, count);
    print_rule(out, "─", TERMINAL_WIDTH);
    for (size_t i = 0; i < count; i++) {
        const report_item *passage = passages[i];
        const bool has_leading_space = passage->marked_text[0] == ' ' &&
                                       passage->marked_text[1]; // a token's space stays outside the mark
        const char *text =
            arena_format(&page->memory, "%s%s«%s»%s", passage->text, has_leading_space ? " " : "",
                         passage->marked_text + has_leading_space, passage->trailing_text);
        boxes[i].text = text && *passage->marked_text ? text : passage->text;
    }
    print_boxes(out, boxes, count);
    return item;
}

void render_terminal(report *page, FILE *out) {
    const char *title = report_copy_text(page, page->title, strlen(page->title));
    print_paragraph(out, title);
    print_rule(out, "═", measure_text_width(title));
    if (page->subtitle)
        print_paragraph(out, report_copy_text(page, page->subtitle, strlen(page->subtitle)));
    for (const report_item *item = page->first_item; item; item = item->next) {
        if (item->kind == ITEM_CHART || (item->kind == ITEM_TABLE && table_is_detail(&item->table)))
            continue;
        fputc('\n', out);
        if (item->kind == ITEM_FACT)
            item = print_facts(out, item);
        else if (item->kind == ITEM_PASSAGE)
            item = print_passages(page, out, item);
        else if (item->kind == ITEM_TABLE)
            print_table(out, &item->table);
        else
            print_paragraph(out, item->text);
        if (item->kind == ITEM_HEADING)
            print_rule(out, "═", measure_text_width(item->text));
    }
}
